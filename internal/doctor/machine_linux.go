package doctor

import "golang.org/x/sys/unix"

var unfitFileSystems = map[uint32]string{
	unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs", unix.OVERLAYFS_SUPER_MAGIC: "a container's overlay", unix.NFS_SUPER_MAGIC: "NFS",
}

func unfitFileSystem(dir string) string {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return ""
	}
	return unfitFileSystems[uint32(stat.Type)]
}
