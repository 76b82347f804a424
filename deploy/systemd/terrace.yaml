# The keys are the flags of `terrace serve`. As it stands, this is a single node on loopback.
data-dir: /var/lib/terrace

# For one of three nodes, give each its own ID and host in these:
#node-id: 1
#meta-cluster: 1=a.example:2380,2=b.example:2380,3=c.example:2380
#kafka-addr: a.example:9092
#peer-addr: a.example:3181
#http-addr: a.example:9680
#certs-dir: /etc/terrace/certs
#rack: zone-a
#journal-dir: /mnt/nvme/journal
#ledger-dir: [/mnt/disk1/ledgers, /mnt/disk2/ledgers]
#memory-limit: 4GiB
