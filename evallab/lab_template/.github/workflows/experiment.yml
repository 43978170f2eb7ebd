# Asks whether a pull request's change to variants/AGENTS.md helps, and answers in the job's summary.
# It spends up to BUDGET on each push that changes that file. Until the file exists, it never runs.
# Once: add the agent's key as a secret, and these harnesses to evallab.yaml:
#   before: {use: codex, instructions: variants/AGENTS.before.md}
#   after: {use: codex, instructions: variants/AGENTS.md}
name: Experiment

on:
  pull_request:
    paths: [variants/AGENTS.md]

permissions:
  contents: read

concurrency:
  group: experiment-${{ github.ref }}
  cancel-in-progress: true

env:
  # Where evallab was installed from when this lab was made. It is on no package registry.
  EVALLAB: "{{ install }}"
  TOOLS: npm install --global @openai/codex
  SELECT: starter
  EFFECT: "0.2"
  BUDGET: "20"
  NAME: agents-md-${{ github.run_id }}-${{ github.run_attempt }}

jobs:
  experiment:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          # The pull request's merge commit, and the base that is its first parent.
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install evallab, the sandbox and the agent CLI
        run: |
          python -m pip install "$EVALLAB"
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          # Ubuntu keeps user namespaces, which the sandbox needs, from ordinary programs.
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
          # From 25.04 it also confines bwrap, so that Codex's sandbox cannot start inside ours.
          if sudo grep -qs '^unpriv_bwrap ' /sys/kernel/security/apparmor/profiles; then
            sudo apparmor_parser --remove /etc/apparmor.d/bwrap-userns-restrict
          fi
          sh -ec "$TOOLS"
      - name: Plan and run it
        # A job is cut off after six hours. This leaves time to save what has finished.
        timeout-minutes: 340
        env:
          CODEX_API_KEY: ${{ secrets.CODEX_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
        run: |
          # A new file is compared with an empty one.
          git show HEAD^:./variants/AGENTS.md > variants/AGENTS.before.md || true
          read -ra tasks <<< "$SELECT"
          evallab experiment new --control before --treatment after --effect "$EFFECT" \
            --budget "$BUDGET" -- "$NAME" "${tasks[@]}"
          evallab experiment run "$NAME" --jobs 2 --progress json
      - name: Put the decision in the summary, and fail if it is worse
        if: ${{ !cancelled() }}
        run: evallab experiment show "$NAME" --job-summary --fail-if-worse >> "$GITHUB_STEP_SUMMARY"
      - name: Pack the plan and the new records
        if: always()
        run: git ls-files -z --others -- runs experiments | tar --create --null --files-from - --file runs.tar
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: ${{ env.NAME }}
          path: runs.tar
