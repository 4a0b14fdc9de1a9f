# moto, for its DynamoDB.
python3 -m venv .
bin/pip install --quiet --disable-pip-version-check 'moto[dynamodb]==5.2.7' 'flask>=3,<4' 'flask-cors>=5,<7'
