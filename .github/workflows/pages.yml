# Deploys the book to GitHub Pages, and pushes its chapters to the branch gh-pages, from which Colab opens them.
name: Publish

on:
  workflow_run:
    workflows: [Test]
    branches: [main]
    types: [completed]

permissions: {}

concurrency: pages

jobs:
  build:
    if: github.event.workflow_run.conclusion == 'success' && github.event.workflow_run.event == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
      pages: read
    env:
      BOOK_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      BOOK_COMMIT: ${{ github.event.workflow_run.head_sha }}
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - id: pages
        uses: actions/configure-pages@v6
      - run: make html
        env:
          BOOK_SITE: ${{ steps.pages.outputs.base_url }}
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - name: Push the chapters for Colab
        run: |
          git switch --discard-changes --orphan gh-pages
          git --work-tree _build/html add --force _sources/chapters
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --quiet --message "Publish $BOOK_COMMIT"
          git push --force origin gh-pages

  # A push with the workflow's own token starts no build of Pages, so the site is deployed from the artifact.
  deploy:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
