# Executes the book and publishes its HTML. In the repository's settings, set the source of
# GitHub Pages to "GitHub Actions".
name: Publish the book

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: read
    env:
      LGPOMDP_REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - name: Read the site's address, for the citation and the claims' links
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          url="$(gh api "repos/$GITHUB_REPOSITORY/pages" --jq .html_url)"
          echo "LGPOMDP_SITE_URL=$url" >> "$GITHUB_ENV"
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make .venv/installed
      - run: .venv/bin/lgpomdp data fetch
      - run: make book
      - run: .venv/bin/lgpomdp verify --built _build/html
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
