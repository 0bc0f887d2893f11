# The environment of pyproject.toml's `test` extra, from conda-forge:
#
#     conda env create -f environment.yml && conda activate bnn-book && make test VENV=
#
# On Windows, book/rerunning.md gives the commands to use in the place of `make`.
name: bnn-book
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch-cpu>=2.6  # pytorch-gpu for CUDA
  - torchvision>=0.21
  - numpy>=1.26
  - scipy>=1.11
  - pandas>=2.2
  - matplotlib-base>=3.8
  - seaborn>=0.13
  - scikit-learn>=1.6
  - mlxtend>=0.23
  - safetensors>=0.4
  - platformdirs>=4
  - filelock>=3.13
  - tqdm>=4.66
  - typer>=0.15
  - papermill>=2.6
  - ipykernel>=6
  - jupyter-book>=1.0.4,<2
  - submitit>=1.5
  - pytest>=8
  - pytest-xdist>=3
  - nbval>=0.11
  - hypothesis>=6
  - beautifulsoup4>=4.11
  - make
  - pip
  - pip:
      - sphinx-mathjax-offline  # not on conda-forge
      - arviz-stats>=0.7
      - playwright>=1.40
      - ruff>=0.17,<0.18  # the checkers are pinned, and conda-forge may lag
      - mypy>=2.5,<2.6
      - -e .
