# The hook runs CI's own lint environment, so the tools and their versions are named only in tox.ini.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and import-linter
        language: python
        additional_dependencies: [tox]
        entry: tox run -e lint
        pass_filenames: false
        always_run: true
