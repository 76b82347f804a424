package node

// Preview is what a node would make of its configuration.
type Preview struct {
	// Config has its directories filled in.
	Config
	MetaDir   string
	Addresses []Address
}

// Address is one of a node's listeners, apart from etcd's.
type Address struct {
	// Flag sets Listen, and AdvertiseFlag sets Advertised. The latter is empty for the HTTP API.
	Flag, AdvertiseFlag string
	Listen, Advertised  string
	// Kafka is true of a listener for Kafka clients.
	Kafka                    bool
	Encrypted, Authenticated bool
}

// Preview checks the configuration as Start does, and opens nothing.
func (c Config) Preview() (Preview, error) {
	err := c.complete()
	p := Preview{Config: c, MetaDir: c.metaDir()}
	add := func(flag, advertiseFlag string, l Listener, kafka bool) {
		a := Address{Flag: flag, AdvertiseFlag: advertiseFlag, Listen: l.Addr, Kafka: kafka}
		a.Encrypted, a.Authenticated = c.protection(l)
		if err == nil {
			a.Advertised, err = l.advertised(l.Addr)
		}
		p.Addresses = append(p.Addresses, a)
	}
	add("--http-addr", "", c.HTTP, false)
	add("--peer-addr", "--peer-advertise", c.Peer, false)
	for i, l := range c.Kafka {
		switch {
		case !c.Roles.Broker:
		case i == 0:
			add(l.kafkaFlag(), "--kafka-advertise", l, true)
		default:
			add(l.kafkaFlag(), "advertise= in "+l.kafkaFlag(), l, true)
		}
	}
	return p, err
}
