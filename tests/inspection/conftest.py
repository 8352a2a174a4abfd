from tests.inspection.staging import gcs, stage  # noqa: F401
