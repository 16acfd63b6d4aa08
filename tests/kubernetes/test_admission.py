"""The webhook's decisions, with no server."""

import base64
import copy
import gzip
import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from muster.events.errors import MusterError
from muster.managers.kubernetes.admission.certificate import ServingCertificate
from muster.managers.kubernetes.admission.config_maps import review_config_map
from muster.managers.kubernetes.admission.review import AdmissionRequest, NotAdmitted, Requester, ReviewedKind
from muster.managers.kubernetes.admission.settings import TrustDefaults, read_admission_settings
from muster.managers.kubernetes.admission.workloads import review_workload
from muster.managers.kubernetes.annotations import read_identity
from muster.managers.kubernetes.objects import ConfigMap, Meta
from testbed.objects import Y, queues

INFO, LABEL = Y + "user.info", Y + "username"
ALICE = Requester("alice", ("team-a", "ml"))
CONTROLLER = Requester("system:serviceaccount:kube-system:job-controller")
DEFAULTS = TrustDefaults(("^system:serviceaccount:kube-system:",))
STAMP, BOB = '{"user": "alice", "groups": ["team-a", "ml"]}', '{"user": "bob"}'
GROUPS = {"Pod": "", "ReplicationController": "", "Job": "batch", "CronJob": "batch", "JobSet": "jobset.x-k8s.io"}
KINDS = (*GROUPS, "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")


def template(info=None, labels=None, **spec):
    metadata = {"annotations": {INFO: info} if info is not None else None, "labels": labels}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"spec": {"containers": [], **spec}, **({"metadata": metadata} if metadata else {})}


def wrap(kind, inner):
    if kind == "CronJob":
        return {"spec": {"jobTemplate": wrap("Job", inner)}}
    if kind == "JobSet":
        return {"spec": {"replicatedJobs": [{"template": wrap("Job", inner)}]}}
    return inner if kind == "Pod" else {"spec": {"template": inner}}


def config_map(name="yunikorn-configs", **data):
    return {"metadata": {"name": name, "namespace": "home"}, "data": data}


def parsed(*items):
    return {item["metadata"]["name"]: msgspec.convert(item, ConfigMap) for item in items}


def review(inner, kind="Pod", who=ALICE, old=None, namespace="team", notes=None, settings=None, metadata=None):
    """The pod or template as the API server would have it after the patch, and the warnings."""
    data = {f"admissionController.{key}": value for key, value in (settings or {}).items()}
    item = wrap(kind, inner)
    item |= {"metadata": metadata} if metadata else {}
    of_kind = ReviewedKind(kind, GROUPS.get(kind, "apps"))
    request = AdmissionRequest("uid", of_kind, who, copy.deepcopy(item), namespace, old and wrap(kind, old))
    read = read_admission_settings(parsed(config_map(**data)), DEFAULTS)
    answer = review_workload(request, read, notes or {}, ("muster", "yunikorn"))
    for step in answer.patch:
        *above, last = (key.replace("~1", "/") for key in step["path"].split("/")[1:])
        parent = item
        for key in above:
            parent = parent[int(key) if isinstance(parent, list) else key]
        parent[last] = step["value"]
    return inner, answer.warnings


def meta_after(*arguments, **options):
    return msgspec.convert(review(*arguments, **options)[0].get("metadata", {}), Meta)


def info_after(*arguments, **options):
    return meta_after(*arguments, **options).annotations.get(INFO)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_stamped_and_only_the_trusted_name_another(kind):
    assert info_after(template(), kind) == info_after(template(""), kind) == STAMP
    assert info_after(template('{"user":"alice"}'), kind) == '{"user":"alice"}'
    assert info_after(template(BOB), kind, CONTROLLER) == BOB
    with pytest.raises(NotAdmitted, match="names 'bob', but may name only your own user, alice"):
        review(template(BOB), kind)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"user": "alice", "groups": ["team-b"]}', "the group 'team-b'"),
        ('{"user": "alice", "user": "bob"}', "names 'bob'"),
        ('{"user": "alice", "USER": "bob"}', "names 'bob'"),
        ('{"user": "\\u0062ob"}', "names 'bob'"),
        ('{"groups": ["team-a"]}', "names 'nobody'"),
        ('{"user": "alice"}{"user": "bob"}', "must have the form"),
        ('["alice"]', "must have the form"),
    ],
)
def test_an_identity_is_read_as_the_scheduler_reads_it(text, message):
    with pytest.raises(NotAdmitted, match=message):
        review(template(text))


def test_even_a_controller_must_write_valid_json():
    with pytest.raises(NotAdmitted, match="must have the form"):
        review(template("bob"), who=CONTROLLER)


def test_the_older_label_is_overruled_passed_on_or_refused():
    def labelled(info=None):
        return template(info, {LABEL: "bob"})

    made, warnings = review(labelled())
    assert (made["metadata"]["annotations"][INFO], "is ignored" in warnings[0]) == (STAMP, True)
    assert read_identity(meta_after(labelled(), who=CONTROLLER))[0].user == "bob"
    unstamped = {"settings": {"filtering.bypassNamespaces": "team"}}
    for case in unstamped, {"old": template()}, {"old": labelled(STAMP), **unstamped}:
        with pytest.raises(NotAdmitted, match="username may name only your own user"):
            review(labelled(), "Deployment", **case)


@pytest.mark.parametrize("kind", ["Job", "Deployment", "JobSet"])
def test_an_update_keeps_the_authors_name_and_stamps_no_other(kind):
    assert info_after(template(), kind, old=template(BOB)) == BOB
    assert info_after(template(labels={LABEL: "alice"}), kind, CONTROLLER, old=template(BOB)) == BOB
    assert info_after(template(BOB), kind, old=template(BOB)) == BOB
    assert info_after(template(STAMP), kind, old=template(BOB)) == STAMP
    assert info_after(template(), kind, old=template()) is None
    with pytest.raises(NotAdmitted):
        review(template(BOB), kind, old=template(STAMP))


@pytest.mark.parametrize(
    ("old", "new"),
    [(template(STAMP), template()), (template(), template(STAMP)), (template(), template(labels={LABEL: "bob"}))],
)
def test_nobody_changes_a_pods_identity(old, new):
    with pytest.raises(NotAdmitted, match="cannot be changed"):
        review(new, who=CONTROLLER, old=old)


def test_a_deployments_replica_set_is_never_altered():
    owned = {"ownerReferences": [{"kind": "Deployment", "controller": True}]}
    assert info_after(template(), "ReplicaSet", CONTROLLER, metadata=owned) is None
    with pytest.raises(NotAdmitted, match="may not make a Deployment's ReplicaSet"):
        review(template(), "ReplicaSet", metadata=owned)


def test_a_custom_resource_is_searched_for_names_outside_its_templates():
    for key, value in (f"spark.kubernetes.driver.annotation.{INFO}", BOB), (LABEL, "bob"):
        with pytest.raises(NotAdmitted, match="only your own user"):
            review(template(sparkConf={key: value}), "JobSet")


def test_a_custom_resource_too_deep_to_search_is_refused():
    with pytest.raises(NotAdmitted, match="too deep to check"):
        review(template(deep=json.loads("[" * 100 + "1" + "]" * 100)), "JobSet")


@pytest.mark.parametrize(
    ("settings", "who", "admitted"),
    [
        ({"externalUsers": "^x$, ^ali"}, ALICE, True),
        ({"externalGroups": "^ml$"}, ALICE, True),
        ({"externalUsers": "^ml$", "externalGroups": "alice"}, ALICE, False),
        ({"bypassAuth": "true"}, ALICE, True),
        ({"systemUsers": "alice"}, ALICE, True),
        ({"systemUsers": "alice"}, CONTROLLER, False),
        ({"systemUsers": ""}, CONTROLLER, False),
        ({"trustControllers": "false"}, CONTROLLER, False),
    ],
)
def test_access_control_says_who_may_name_another(settings, who, admitted):
    settings = {f"accessControl.{key}": value for key, value in settings.items()}
    if admitted:
        assert info_after(template(BOB), who=who, settings=settings) == BOB
    else:
        with pytest.raises(NotAdmitted):
            review(template(BOB), who=who, settings=settings)


@pytest.mark.parametrize(
    ("settings", "notes", "handled", "labelled"),
    [
        ({}, {}, True, True),
        ({"processNamespaces": "^spark-,^tea"}, {}, True, True),
        ({"processNamespaces": "^spark-"}, {}, False, False),
        ({"processNamespaces": "team", "bypassNamespaces": "team"}, {}, False, False),
        ({"bypassNamespaces": "team"}, {"enableYuniKorn": "true"}, True, True),
        ({}, {"enableYuniKorn": "no"}, False, False),
        ({"labelNamespaces": "^spark-"}, {}, True, False),
        ({"noLabelNamespaces": "team"}, {}, True, False),
        ({"noLabelNamespaces": "team"}, {"generateAppId": "true"}, True, True),
    ],
)
def test_filters_and_a_namespaces_own_annotations(settings, notes, handled, labelled):
    options = {
        "settings": {f"filtering.{key}": value for key, value in settings.items()},
        "notes": {f"{Y}namespace.{key}": value for key, value in notes.items()},
    }
    assert ("schedulerName" in review(template(), **options)[0]["spec"]) == handled
    assert (info_after(template(), **options) == STAMP) == handled
    assert bool(meta_after(template(), **options).labels) == labelled
    with pytest.raises(NotAdmitted):
        review(template(BOB), "Job", **options)


def test_a_pod_keeps_its_own_id_and_any_of_our_scheduler_names():
    for key in Y + "app-id", "applicationId", "spark-app-selector":
        assert meta_after(template(labels={key: "mine"})).labels == {key: "mine"}
    for given, result in ("yunikorn", "yunikorn"), ("default-scheduler", "muster"):
        assert review(template(schedulerName=given))[0]["spec"]["schedulerName"] == result


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("namespace", ["team", "n" * 53, "n" * 63])
def test_a_generated_id_is_a_valid_label_and_the_schedulers_own(namespace, unique):
    labels = meta_after(template(), namespace=namespace, settings={"filtering.generateUniqueAppId": str(unique)}).labels
    assert all(len(value) <= 63 and value[-1].isalnum() for value in labels.values())
    with_labels, without = (Meta(namespace=namespace, uid="u1", labels=each) for each in (labels, {}))
    assert read_identity(with_labels)[0].app == read_identity(without, unique)[0].app


GOOD, BAD = {"queues.yaml": queues("a")}, {"queues.yaml": queues("a", "a")}


def check(new, *others, old=None):
    request = AdmissionRequest("uid", ReviewedKind("ConfigMap"), ALICE, new, "home", old)
    return review_config_map(request, parsed(*others), DEFAULTS).warnings


@pytest.mark.parametrize(
    ("new", "others", "message"),
    [
        (config_map(**BAD), [], "the queues in yunikorn-configs, line"),
        (config_map(**BAD), [config_map("muster-configs", **GOOD)], "the queues in yunikorn-configs"),
        (config_map(), [config_map(**GOOD), config_map("yunikorn-defaults", **BAD)], "in yunikorn-defaults"),
        (config_map(**{"service.policyGroup": "b"}), [config_map("muster-configs", **{"b.yaml": "["})], "line"),
        (config_map(**{"admissionController.filtering.bypassNamespaces": "("}), [], "bypassNamespaces: '\\('"),
        (config_map(**{"admissionController.accessControl.bypassAuth": "yes"}), [], "neither true nor false"),
        (config_map(**{"service.volumeBindTimeout": "soon"}), [], "volumeBindTimeout"),
    ],
)
def test_a_config_map_is_refused_for_what_it_holds_or_brings_into_force(new, others, message):
    with pytest.raises(NotAdmitted, match=message):
        check(new, *others)


def test_compressed_queues_are_checked():
    packed = base64.b64encode(gzip.compress(BAD["queues.yaml"].encode())).decode()
    with pytest.raises(NotAdmitted, match="duplicate"):
        check(config_map() | {"binaryData": {"queues.yaml.gz": packed}})


def test_a_fault_that_is_already_there_blocks_no_other_change():
    assert check(config_map(**GOOD), config_map("muster-configs", **BAD)) == []
    assert check(config_map(**BAD), config_map(**BAD), old=config_map(**BAD)) == []


def test_doubtful_queues_and_misspelt_keys_are_warned_of():
    data = {"queues.yaml": json.dumps({"partitions": []}), "admissionController.filtering.bypassNamespace": "x"}
    doubt, spelling = check(config_map(**data))
    assert "no partition is defined" in doubt
    assert spelling.endswith("did you mean admissionController.filtering.bypassNamespaces?")


def write_certificate(folder, age_days, days_left):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    times = (now - timedelta(days=age_days), now + timedelta(days=days_left))
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, *times).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / "crt").write_bytes(made.public_bytes(pem))
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "crt", folder / "key"


@pytest.mark.parametrize(
    ("age_days", "days_left", "word"), [(3000, 31, ""), (3000, 29, "expires"), (61, 29, ""), (10, -1, "expired")]
)
def test_a_certificate_near_its_end_is_warned_of(tmp_path, age_days, days_left, word):
    certificate = ServingCertificate(*write_certificate(tmp_path, age_days, days_left))
    assert f" {word} at " in certificate.warning() if word else certificate.warning() == ""
    assert certificate.expired == (word == "expired")


def test_a_half_written_renewal_leaves_the_old_certificate_in_use(tmp_path):
    chain, key = write_certificate(tmp_path, 100, 1)
    certificate, old_key = ServingCertificate(chain, key), key.read_bytes()
    write_certificate(tmp_path, 0, 100)
    new_key = key.read_bytes()
    key.write_bytes(old_key)
    with pytest.raises(MusterError, match="give a PEM certificate and its unencrypted key"):
        certificate.reload()
    assert certificate.warning()
    key.write_bytes(new_key)
    assert certificate.reload()
    assert not certificate.warning()
