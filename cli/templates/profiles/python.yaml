  - if_file: [pyproject.toml, setup.py, requirements.txt]
    sandbox: { image: "python:3.13" }
    setup:
      - python3 -m venv --system-site-packages ~/.local
      - if test -f requirements.txt; then pip install -r requirements.txt; fi
      - if test -f setup.py || grep -qs '^\[\(project\|build-system\)\]' pyproject.toml; then pip install -e '.[test]'; fi
      - pip install pytest
    baseline: python3 -m pytest -q
    verify: python3 -m pytest -q
