"""Estimators in the style of scikit-learn, trained on arrays and Dask collections."""
