"""Calls that do not arrive."""

from tests.rig.estate import HOUR, App
from tests.triage.faults import case

ROUTES = "".join(
    f"- id: {n}\n  uri: lb://${{{n.upper()}:{n}}}\n  predicates:\n  - Path=/api/v1/{n}/**\n"
    for n in ("web", "orders", "stock", "db")
)
ROUTE, PATH = "SPRING_CLOUD_GATEWAY_ROUTES_0", "Path=/api/v1/orders/**"
JSON_ROUTE = f'{{"routes": [{{"id": "o", "uri": "lb://billing", "predicates": ["{PATH}"]}}]}}'


@case("SERVICE_SELECTOR", "orders", "matches no pod", {"app": "orders", "env": "prod"})
@case("SERVICE_SELECTOR", "orders", "Deployment shop/db", {"app": "db"})
def service_selector(estate, labels):
    estate.orders.service["spec"]["selector"] = labels


@case("SERVICE_PORT", "orders", "9090", {"targetPort": 9090})
@case("SERVICE_PORT", "orders", "grpc", {"targetPort": "grpc"})
@case("SERVICE_PROTOCOL", "orders", "UDP", {"protocol": "UDP"})
def service_port(estate, change):
    estate.orders.port.update(change)


@case("SERVICE_PORT", "orders", "all that call it use 8080")
def service_moved(estate):
    estate.stock.set_env("ORDERS_URL", "http://orders:8080/v1")
    estate.orders.port["port"] = 80


@case("ADDRESS", "web", "there is orders", "order:8080")
@case("ADDRESS", "web", "only port 8080", "orders.shop.svc.cluster.local:8081")
@case("ADDRESS", "web", "named after Service shop/orders", "stock:8080")
def address(estate, value):
    estate.web.set_env("ORDERS_ADDR", value).logs("ERROR rpc: Unavailable")


@case("ADDRESS", "web", "192.0.2.9")
def fixed_address(estate):
    estate.web.set_env("ORDERS_ADDR", "192.0.2.9:8080").crashes("ERROR client not connected")


@case("ADDRESS", "web", "there is orders")
def passwords(estate):
    estate.web.set_env("ORDERS_URL", "http://me:a,hunter2,b@orderss:8080").logs(
        "ERROR hunter, http://me:hunter2@orderss refused", "ERROR cannot connect to orderss?user=me&password=hunter2"
    )


@case("ADDRESS", "web", "there is stock")
def address_in_a_config_map(estate):
    estate.add("ConfigMap", "urls", data={"STOCK_URL": "http://me:hunter2@inventory/v1"})
    estate.web.container["envFrom"] = [{"configMapRef": {"name": "urls"}}]


@case("MISROUTE", "site", "there is orders", {"name": "orderss", "port": {"number": 8080}})
@case("MISROUTE", "site", "on port 81", {"name": "orders", "port": {"number": 81}})
def ingress(estate, to):
    estate.add("Ingress", "site", spec={"rules": [{"http": {"paths": [{"path": "/o", "backend": {"service": to}}]}}]})


@case("MISROUTE", "site", "does not exist")
def http_route(estate):
    estate.add("HTTPRoute", "site", spec={"rules": [{"backendRefs": [{"name": "gone", "port": 80}]}]})


@case("MISROUTE", "web", "named after orders", ROUTES.replace("ORDERS:orders", "ORDERS:stock"), 404)
@case("MISROUTE", "web", "no Service", ROUTES.replace("ORDERS:orders", "ORDERS:billing"), 503)
@case("MISROUTE", "web", "no route for /api/v1/orders", ROUTES.replace("v1/orders", "v1/old"), 404)
@case("MISROUTE", "web", "only port 8080", "location /api/v1/orders { proxy_pass http://orders:81; }", 502)
def gateway(estate, text, status):
    estate.add("ConfigMap", "routes", data={"routes": text})
    estate.web.spec["volumes"] = [{"configMap": {"name": "routes"}}]
    estate.edge.logs(*[f'192.0.2.1 - - "GET /api/v1/orders/7 HTTP/1.1" {status} 0'] * 5)


@case("MISROUTE", "edge", "no Service", {"SPRING_APPLICATION_JSON": JSON_ROUTE}, 503)
@case("MISROUTE", "edge", "named after orders", {f"{ROUTE}_URI": "lb://stock", f"{ROUTE}_PREDICATES_0": PATH}, 403)
def route_in_variables(estate, variables, status):
    for name, value in variables.items():
        estate.edge.set_env(name, value)
    estate.edge.logs(*[f'192.0.2.1 - - "GET /api/v1/orders/7 HTTP/1.1" {status} 0'] * 5)


@case("MISROUTE", "gateway", "/api/v1/pay")
def routes_that_cannot_be_read(estate):
    App(estate, "gateway").logs('"GET /api/v1/orders HTTP/1.1" 200 9', *['"GET /api/v1/pay HTTP/1.1" 404 0'] * 5)


@case("DNS", "orders", "in effect is None")
def own_resolver(estate):
    estate.orders.crashes("Communications link failure", "Caused by: java.net.UnknownHostException: db")
    estate.orders.spec.update(dnsPolicy="None", dnsConfig={"nameservers": ["192.0.2.53"]})


@case("DNS", "web", "in effect is Default")
def on_the_hosts_network(estate):
    estate.web.logs(*["ERROR registry: client not connected"] * 3).spec["hostNetwork"] = True


@case("DNS", "orders", "no other workload complains")
def one_that_serves_cannot_resolve(estate):
    estate.orders.logs(*["java.net.UnknownHostException: db"] * 3, age=150)


@case("CRASH", "web", "nil pointer")
def crash_behind_the_nodes_own_resolver(estate):
    estate.web.crashes("panic: nil pointer").spec.update(dnsPolicy="None", dnsConfig={"nameservers": ["169.254.20.10"]})


@case("DNS", "db", "does not resolve for orders, stock", "db")
@case("DNS", "kube-dns", "cluster's DNS", "web.shop.svc.cluster.local")
def unresolved(estate, second):
    estate.orders.crashes("Error: getaddrinfo ENOTFOUND db")
    estate.stock.crashes(f"dial tcp: lookup {second} on 192.0.2.53:53: no such host")


@case("NETWORK_POLICY", "fence", "from web to orders on port 8080", "orders", "Ingress", "orders:8080: i/o timeout")
@case("NETWORK_POLICY", "fence", "web to DNS", "web", "Egress", "lookup orders: i/o timeout")
def policy(estate, app, direction, said):
    estate.add(
        "NetworkPolicy", "fence", spec={"podSelector": {"matchLabels": {"app": app}}, "policyTypes": [direction]}
    )
    estate.web.logs(*[f"ERROR dial tcp {said}"] * 5)


@case("NOT_LISTENING", "orders", "only on 127.0.0.1:8080", "dial tcp orders:8080: connection refused")
@case("CERTIFICATE", "orders", "has expired", "Get https://orders:8080: x509: certificate has expired")
@case("CALLS_FAIL", "orders", "status 502", "GET http://orders:8080 returned 502")
def ready_and_of_no_use(estate, said):
    estate.orders.logs("listening on 127.0.0.1:8080", age=HOUR)
    estate.web.logs(*[f"ERROR {said}"] * 6)


@case("NO_ADDRESS", "edge", "no subnet is tagged")
def load_balancer(estate):
    estate.edge.service["spec"]["type"] = "LoadBalancer"
    estate.edge.service["status"] = {"loadBalancer": {}}
    estate.event(estate.edge.service, "SyncLoadBalancerFailed", "no subnet is tagged for it")
