package archive_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/terrace/terrace/offload/archive"
)

func Example() {
	ctx := context.Background()
	// For S3: archive.Store{URL: "s3://bucket/prefix"}, with an Endpoint if it is not AWS.
	reader, err := archive.Open(ctx, archive.Store{URL: "testdata/v1"})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	partitions, err := reader.List(ctx, "acme/prod/orders")
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, partition := range partitions {
		for record, err := range reader.Records(ctx, partition, archive.Filter{FromOffset: 1}) {
			if err != nil {
				fmt.Println(err)
				return
			}
			fmt.Printf("%d/%d %s\n", partition.Index, record.Offset, record.Value)
		}
	}
	// Output:
	// 0/1 paid
	// 0/2 packed
	// 0/3 shipped
}

func ExampleReader_Verify() {
	ctx := context.Background()
	reader, err := archive.Open(ctx, archive.Store{URL: "testdata/v1"})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	partitions, err := reader.List(ctx, "")
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, partition := range partitions {
		fmt.Println(partition.Topic, "has", len(partition.Gaps()), "gaps")
		for _, segment := range partition.Segments {
			fmt.Println("from offset", segment.BaseOffset, "the damage is", reader.Verify(ctx, segment))
		}
	}
	// Output:
	// orders has 0 gaps
	// from offset 0 the damage is <nil>
	// from offset 2 the damage is <nil>
}

func ExampleFilter() {
	ctx := context.Background()
	reader, err := archive.Open(ctx, archive.Store{URL: "testdata/v1"})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	partitions, err := reader.List(ctx, "acme/prod/orders")
	if err != nil {
		fmt.Println(err)
		return
	}
	filter := archive.Filter{FromTime: time.UnixMilli(1002), ToTime: time.UnixMilli(1003)}
	for _, segment := range partitions[0].Segments {
		fmt.Println("the segment from offset", segment.BaseOffset, "overlaps:", filter.Overlaps(segment))
	}
	for record, err := range reader.Records(ctx, partitions[0], filter) {
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Printf("%d %s\n", record.Offset, record.Value)
	}
	// Another goroutine may ask for this at any time.
	fmt.Println(reader.Progress().Manifests, "manifests read")
	// Output:
	// the segment from offset 0 overlaps: false
	// the segment from offset 2 overlaps: true
	// 2 packed
	// 2 manifests read
}
