"""What-if: a log's arrivals and run times, played again under another configuration or on another cluster."""
