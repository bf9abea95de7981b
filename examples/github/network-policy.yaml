# Copy this to .github/workflows/, with tapwall among the repository's devDependencies. It comments on each pull
# request with the connections that the change opens or closes, and fails if it opens any.
name: network policy

on:
  pull_request:
    paths: [deploy/**]

permissions:
  contents: read
  pull-requests: write

jobs:
  diff:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: npm ci --ignore-scripts
      - name: Compare with the base branch
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: npx --no tapwall diff --base-ref "$BASE" -f deploy --fail-on gained -o markdown > diff.md
      # A pull request from a fork may not comment, and gets the summary alone.
      - name: Show the result
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          IS_FORK: ${{ github.event.pull_request.head.repo.fork }}
        run: |
          [ -s diff.md ] || exit 0
          cat diff.md >> "$GITHUB_STEP_SUMMARY"
          [ "$IS_FORK" = true ] || gh pr comment "$NUMBER" --body-file diff.md --edit-last --create-if-none
