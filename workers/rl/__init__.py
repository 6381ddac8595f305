"""What trains policies on the workers: sites, actors and learners. It needs torch."""
