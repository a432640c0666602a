# The hooks run the versions that constraints.txt pins, from the environment that `make lint` creates.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: ^(app|models)/.*\.py$
        pass_filenames: false
      - id: import-layers
        name: import layers
        entry: .venv/bin/lint-imports --no-logo
        language: unsupported
        files: ^(app|models)/.*\.py$
        pass_filenames: false
