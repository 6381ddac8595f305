"""Trainers: what turns minibatches into changes of one flat state vector."""
