"""The methods of the textbooks, each exactly its formula."""
