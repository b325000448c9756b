"""Which type each node computes in: rules state requirements, and one solver makes an assignment of them."""
