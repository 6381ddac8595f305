"""Reading and encoding the files that users train on."""
