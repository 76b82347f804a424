package etcd

// Room returns the size of the member's file, and the size at which etcd refuses writes.
func (s *Server) Room() (fileBytes, quotaBytes int64) {
	return s.etcd.Backend().Size(), s.etcd.Cfg.QuotaBackendBytes
}
