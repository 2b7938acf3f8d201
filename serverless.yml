# The plugin adds the functions, queues, bucket, roles, schedules and alarms for the job files in jobs/.
# See docs/aws.md.
service: ferry
frameworkVersion: "4"

provider:
  name: aws
  region: ${opt:region, 'us-east-1'}
  # For sources on a private network, or a fixed address on a partner's allow list: docs/aws-fixed-address.md.
  # vpc:
  #   subnetIds: [subnet-0123456789abcdef0]
  #   securityGroupIds: [sg-0123456789abcdef0]

plugins:
  - ./deploy/from-source.cjs
  - serverless-offline

custom:
  ferry:
    jobs: ${param:jobs, 'jobs'}
    alarmTopic: ${param:alarmTopic, null}
