description: 'One

  paragraph.


  And *another*.'
title: The <main> suite
