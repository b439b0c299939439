from tests.stores.postgres import postgres, shared_url, store_url  # noqa: F401
