from tests.docs.reader import folder, in_folder, url  # noqa: F401
