"""Plan runs, pack them into stacks, train those on workers, and store them; and search over them."""
