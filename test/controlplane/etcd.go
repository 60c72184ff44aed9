package controlplane

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is an API object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Store writes objects straight to etcd, with their status. That works while the API server is
// down, and fills a large cluster twenty times as fast.
func (cp *ControlPlane) Store(ctx context.Context, objects ...Object) error {
	codec := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	return cp.commit(ctx, objects, func(key string, object Object) (clientv3.Op, error) {
		object.SetUID(uuid.NewUUID())
		data, err := runtime.Encode(codec, object)
		return clientv3.OpPut(key, string(data)), err
	})
}

// Erase deletes objects straight from etcd.
func (cp *ControlPlane) Erase(ctx context.Context, objects ...Object) error {
	return cp.commit(ctx, objects, func(key string, _ Object) (clientv3.Op, error) { return clientv3.OpDelete(key), nil })
}

func (cp *ControlPlane) commit(ctx context.Context, objects []Object, operation func(key string, object Object) (clientv3.Op, error)) error {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{cp.EtcdURL}})
	if err != nil {
		return err
	}
	defer client.Close()
	for batch := range slices.Chunk(objects, 100) { // etcd takes 128 in a transaction
		var ops []clientv3.Op
		for _, object := range batch {
			kinds, _, err := scheme.Scheme.ObjectKinds(object)
			if err != nil {
				return err
			}
			object.GetObjectKind().SetGroupVersionKind(kinds[0])
			resource := cmp.Or(map[string]string{"Node": "minions", "Service": "services/specs"}[kinds[0].Kind], strings.ToLower(kinds[0].Kind)+"s")
			op, err := operation(path.Join("/registry", resource, object.GetNamespace(), object.GetName()), object)
			if err != nil {
				return err
			}
			ops = append(ops, op)
		}
		if _, err := client.Txn(ctx).Then(ops...).Commit(); err != nil {
			return err
		}
	}
	return nil
}
