from tests.files.conftest import in_its_own_folder  # noqa: F401
