import pytest
import yaml
from lint_rig import check


@pytest.fixture
def run(tmp_path):
    def run(*documents, options=()):
        """Each argument is a file: text, bytes, an object or a list of objects."""
        paths = [tmp_path / f"{number}.yaml" for number in range(len(documents))]
        for path, item in zip(paths, documents, strict=True):
            if not isinstance(item, str | bytes):
                item = yaml.safe_dump_all(item if isinstance(item, list) else [item])
            path.write_bytes(item.encode() if isinstance(item, str) else item)
        return check(*paths, *options)

    return run
