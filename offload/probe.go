package offload

import "context"

// Probe tries a write, a read and a delete in a store, with this node's credentials. It changes no metadata.
func (s *Service) Probe(ctx context.Context, name string) error {
	config, err := s.Store(name)
	if err != nil {
		return err
	}
	return s.probe(ctx, config)
}
