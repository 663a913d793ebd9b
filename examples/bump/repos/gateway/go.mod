module acme.example/gateway

go 1.19

require acme.example/lib v1.0.0
