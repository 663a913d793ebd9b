import acme_lib

print(acme_lib.VERSION)
