package harness

// KeepVersions turns the bucket's versioning on, so that it keeps what is deleted from then on.
func (m *MinIO) KeepVersions(t T) {
	t.Helper()
	Check(t, "turning versioning on", m.client.EnableVersioning(t.Context(), bucket))
}
