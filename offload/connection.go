package offload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/terrace/terrace/offload/objectstore"
)

// store is one store as this node uses it. A change of its description makes a new one.
type store struct {
	config    StoreConfig
	open      func(context.Context, StoreConfig) (objectstore.Driver, error)
	downloads slots

	mu      sync.Mutex
	drivers map[string]objectstore.Driver // By storage class, each opened when it is needed.
}

func (st *store) use(ctx context.Context, operation func(objectstore.Driver) error) error {
	return st.useClass(ctx, "", operation)
}

// useClass runs an operation on a driver that writes in a storage class, or for "" in the store's
// own. After a refusal the driver is opened anew, which picks up credentials that were rotated.
func (st *store) useClass(ctx context.Context, class string, operation func(objectstore.Driver) error) error {
	config := st.config
	if class != "" && config.Driver != objectstore.File {
		config.StorageClass = class
	}
	driver, err := st.connect(ctx, config)
	if err == nil {
		err = operation(driver)
	}
	if errors.Is(err, fs.ErrPermission) {
		st.disconnect()
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", st.config.Name, err)
	}
	return nil
}

// connect does not hold the lock while it opens the driver, which may wait for credentials.
func (st *store) connect(ctx context.Context, config StoreConfig) (objectstore.Driver, error) {
	st.mu.Lock()
	driver := st.drivers[config.StorageClass]
	st.mu.Unlock()
	if driver != nil {
		return driver, nil
	}
	driver, err := st.open(ctx, config)
	if err != nil {
		return nil, err
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	if st.drivers[config.StorageClass] == nil {
		st.drivers[config.StorageClass] = driver
	} else {
		driver.Close()
	}
	return st.drivers[config.StorageClass], nil
}

func (st *store) disconnect() {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, driver := range st.drivers {
		driver.Close()
	}
	clear(st.drivers)
}
