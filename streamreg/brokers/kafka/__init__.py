"""Apache Kafka. The logic is here; `pure` and `confluent` adapt one client library each."""
