from contextlib import closing

from kuberay_provider.kube import connect
from kuberay_provider.kube.clusters import all_clusters
from kuberay_provider.sandbox.builders import raycluster


def test_every_page_is_listed(api_server, admin, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr("kuberay_provider.kube.clusters._PAGE_SIZE", 2)
    for name in "edcba":
        admin.create("rayclusters", namespace, raycluster(name))
    kubeconfig = api_server.write_kubeconfig(tmp_path / "kubeconfig", role="admin")
    with closing(connect(kubeconfig=str(kubeconfig))) as client:
        assert [it.name for it in all_clusters(client) if it.namespace == namespace] == list(
            "abcde"
        )
