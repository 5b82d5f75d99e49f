"""The artifact store, MLflow and progress events."""
