// Drives aws-kinesis-agg: node aggregation.js PACKAGE pack|unpack
// Both read and write a JSON array of {partitionKey, data}, with data in base64.
const [, , path, verb] = process.argv;
const agg = require(path);
const input = JSON.parse(require('fs').readFileSync(0, 'utf8'));
const output = [];

function check(error) {
  if (error) throw error;
}

if (verb === 'pack') {
  const aggregator = new agg.RecordAggregator((error, record) => {
    check(error);
    output.push({ partitionKey: record.partitionKey, data: record.data.toString('base64') });
  });
  aggregator.aggregateRecords(input.map((r) => ({ ...r, data: Buffer.from(r.data, 'base64') })), true);
} else {
  const verifyChecksum = true;
  for (const record of input) {
    agg.deaggregate(record, verifyChecksum, (error, member) => {
      check(error);
      output.push({ partitionKey: member.partitionKey, data: member.data });
    }, check);
  }
}
process.stdout.write(JSON.stringify(output));
