package doctor

import (
	"context"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/terrace/terrace/internal/vfs"
)

// networkTimeout bounds each look-up and each connection.
const networkTimeout = 5 * time.Second

// Machine is what the checks ask of the operating system.
type Machine struct {
	Disk vfs.FS
	// Root is the directory that holds proc/ and sys/.
	Root string
	// FileSystem names the kind that holds a directory, if it is unfit for a node's data.
	FileSystem func(dir string) (unfit string)
	OpenFiles  func() (limit uint64, err error)
	Resolve    func(ctx context.Context, host string) ([]netip.Addr, error)
	OwnAddrs   func() ([]net.Addr, error)
	// Reach connects to a TCP address, and hangs up.
	Reach func(ctx context.Context, addr string) error
}

// ThisMachine is the real one.
func ThisMachine() Machine {
	return Machine{
		Disk: vfs.OS{}, Root: "/", FileSystem: unfitFileSystem, OwnAddrs: net.InterfaceAddrs,
		OpenFiles: func() (uint64, error) { // Go has raised the soft limit as far as it can, as it does in a node.
			var limit unix.Rlimit
			err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
			return limit.Cur, err
		},
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			ctx, cancel := context.WithTimeout(ctx, networkTimeout)
			defer cancel()
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
		Reach: func(ctx context.Context, addr string) error {
			conn, err := (&net.Dialer{Timeout: networkTimeout}).DialContext(ctx, "tcp", addr)
			if err != nil {
				return err
			}
			return conn.Close()
		},
	}
}
