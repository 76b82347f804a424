package harness

// Etcd is a one-member etcd that is not Terrace's own.
type Etcd struct {
	*Process
	URL string // For clients.
}

// StartEtcd starts a server and waits until it has a leader.
func StartEtcd(t T) *Etcd {
	t.Helper()
	client, peer := "http://"+FreeAddr(t), "http://"+FreeAddr(t)
	command := Command{Path: Tool(t, "etcd/bin/etcd"), Args: []string{
		"--name", "external", "--data-dir", TempDir(t),
		"--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "external=" + peer,
	}}
	e := &Etcd{URL: client, Process: newProcess(t, "etcd", func() Command { return command }, answersOK(client+"/health"))}
	e.Start(t)
	return e
}
