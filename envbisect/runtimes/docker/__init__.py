"""Containers, through the Docker SDK. It is imported only when Docker is wanted."""
