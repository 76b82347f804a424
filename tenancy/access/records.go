package access

type (
	userRecord     struct{}
	providerRecord struct{}
)
