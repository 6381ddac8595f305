"""Hosts: long-lived tasks that own Gymnasium environments."""
