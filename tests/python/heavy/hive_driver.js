// Usage: hive_driver.js tcp|plain|http PORT. Prints as JSON the rows and tables that npm's hive-driver reads.
const hive = require("hive-driver");

const { TCLIService, TCLIService_types: types } = hive.thrift;
const [transport, port] = process.argv.slice(2);
const utils = new hive.HiveUtils(types);
const login = { username: "ada", password: "x" };
const [connection, authentication] = {
  tcp: [new hive.connections.TcpConnection(), new hive.auth.NoSaslAuthentication()],
  plain: [new hive.connections.TcpConnection(), new hive.auth.PlainTcpAuthentication(login)],
  http: [new hive.connections.HttpConnection(), new hive.auth.PlainHttpAuthentication(login)],
}[transport];

async function fetchRows(operation) {
  await utils.waitUntilReady(operation, true, () => {});
  await utils.fetchAll(operation);
  await operation.close();
  return utils.getResult(operation).getValue();
}

async function main() {
  const address = { host: "127.0.0.1", port: Number(port), options: { path: "/cliservice" } };
  const client = await new hive.HiveClient(TCLIService, types).connect(address, connection, authentication);
  const session = await client.openSession({ client_protocol: types.TProtocolVersion.HIVE_CLI_SERVICE_PROTOCOL_V10 });
  const data = await fetchRows(await session.executeStatement("select * from t order by n", { runAsync: true }));
  const tables = await fetchRows(await session.getTables({ schemaName: "default" }));
  await session.close();
  console.log(JSON.stringify({ data, tables: tables.map((table) => table.TABLE_NAME) }));
  process.exit(0);
}

main();
