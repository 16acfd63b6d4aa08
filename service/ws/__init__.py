"""YuniKorn's REST interface, `/ws/v1`."""
