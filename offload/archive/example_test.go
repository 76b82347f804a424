package archive_test

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers"
)

func Example() {
	ctx := context.Background()
	dir, err := filepath.Abs("testdata/v1")
	if err != nil {
		log.Fatal(err)
	}
	// For S3: drivers.Config{URL: "s3://bucket/prefix"}, with an Endpoint if it is not AWS.
	bucket, err := drivers.Open(ctx, drivers.Config{URL: "file://" + dir})
	if err != nil {
		log.Fatal(err)
	}
	defer bucket.Close()

	reader := archive.NewReader(bucket)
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
	dir, err := filepath.Abs("testdata/v1")
	if err != nil {
		log.Fatal(err)
	}
	bucket, err := drivers.Open(ctx, drivers.Config{URL: "file://" + dir})
	if err != nil {
		log.Fatal(err)
	}
	defer bucket.Close()

	reader := archive.NewReader(bucket)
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
