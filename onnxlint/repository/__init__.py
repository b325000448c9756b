"""All that lies around a model: git, Git LFS and DVC, the config, the baseline, and the model's source and variants.

- `search.py` and `discovery.py` turn paths into models, and `change.py` turns a change into the models that it affects.
- `revision.py` asks git, `stored.py` finds a file's old content, and `previous.py` opens a model's last version.
- `families.py` pairs variants with their source, and `source.py` opens that.
- `config.py` and `baseline.py` read the files that a team commits.
"""
