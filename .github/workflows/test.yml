name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The browser tests use the runner's own Chrome.
      - run: make test test-browser
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
