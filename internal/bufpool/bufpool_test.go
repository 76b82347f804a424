package bufpool

import "testing"

func TestLengthAndAlignment(t *testing.T) {
	for _, n := range []int{0, 1, 64, 65, 4095, 4096, 4097, 5000, 12288, 1 << 20, 1<<maxShift + 1} {
		for name, b := range map[string][]byte{"Get": Get(n), "New": New(n)} {
			if len(b) != n || n >= Alignment && !Aligned(b) {
				t.Errorf("%s(%d): length %d at %#x", name, n, len(b), address(b))
			}
			Put(b)
		}
	}
}

func TestMisalignedBufferIsNotPooled(t *testing.T) {
	for range 100 {
		Put(New(3 * Alignment)[1 : 1+Alignment : 1+Alignment])
		Put(nil)
		if b := Get(Alignment); !Aligned(b) {
			t.Fatalf("got a buffer at %#x", address(b))
		}
	}
}

func TestBuffersAreReused(t *testing.T) {
	// The race detector makes a pool drop some of what it is given, hence the average.
	if got := testing.AllocsPerRun(1000, func() { Put(Get(8192)) }); got >= 1 {
		t.Fatalf("%v allocations for each Get and Put", got)
	}
}
