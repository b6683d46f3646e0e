"""The sandbox, taken apart into the services of docker-compose.yml."""
