# Debian's RabbitMQ and its Erlang. Installing them would start a broker and epmd as
# services on every interface, so they are only unpacked.
apt-cache show rabbitmq-server >/dev/null 2>&1 || apt-get update -qq
apt-get download -qq rabbitmq-server \
  erlang-{base,asn1,crypto,eldap,inets,mnesia,os-mon,parsetools,public-key,runtime-tools,ssl,syntax-tools,tools,xmerl}
for package in *.deb; do
  dpkg -x "$package" . && rm "$package"
done
sed -i "s|/usr/lib/erlang|$PWD/usr/lib/erlang|" usr/lib/erlang/bin/erl
