"""Says what the common operations do, and what could hurt."""

import re
from collections import defaultdict

from bulkhead.common.text.figures import some
from bulkhead.connectors.aws.contents import Call
from bulkhead.connectors.aws.parameters import Pairs
from bulkhead.connectors.base.kind import Description

_DOWN = "What restarts or stops serves nothing until it is back."
_GONE = "What it deletes is lost, with its data."
# For each operation: its sentence, in which {Name} is a parameter, and its danger.
_KNOWN = {
    "autoscaling:SetDesiredCapacity": ("scale the Auto Scaling group {AutoScalingGroupName} to {DesiredCapacity}", ""),
    "autoscaling:UpdateAutoScalingGroup": ("update the Auto Scaling group {AutoScalingGroupName}", ""),
    "autoscaling:StartInstanceRefresh": ("replace every instance of {AutoScalingGroupName}", ""),
    "autoscaling:TerminateInstanceInAutoScalingGroup": ("terminate the instance {InstanceId}", _GONE),
    "cloudformation:DeleteStack": ("delete the stack {StackName}", "Its resources are deleted, with their data."),
    "cloudfront:CreateInvalidation": ("invalidate cached files of the distribution {DistributionId}", ""),
    "cloudwatch:DisableAlarmActions": ("silence the alarms {AlarmNames}", "The alarms page nobody while silenced."),
    "cloudwatch:DeleteAlarms": ("delete the alarms {AlarmNames}", "The alarms page nobody from then on."),
    "dynamodb:DeleteTable": ("delete the table {TableName}", _GONE),
    "dynamodb:UpdateTable": ("update the table {TableName}", ""),
    "ec2:RebootInstances": ("reboot the instances {InstanceId}", _DOWN),
    "ec2:StartInstances": ("start the instances {InstanceId}", ""),
    "ec2:StopInstances": ("stop the instances {InstanceId}", "Instance storage and public addresses are lost."),
    "ec2:TerminateInstances": (
        "terminate the instances {InstanceId}",
        "The instances are lost, and usually their disks.",
    ),
    "ec2:DeleteVolume": ("delete the volume {VolumeId}", _GONE),
    "ec2:AuthorizeSecurityGroupIngress": ("let more traffic into the security group {GroupId}", ""),
    "ec2:RevokeSecurityGroupIngress": ("remove a rule of the security group {GroupId}", "Its traffic is cut off."),
    "ecs:UpdateService": ("update the ECS service {service}", ""),
    "ecs:StopTask": ("stop the ECS task {task}", ""),
    "ecs:DeleteService": ("delete the ECS service {service}", "Its tasks are stopped."),
    "eks:UpdateNodegroupConfig": ("update the node group {nodegroupName} of {name}", ""),
    "elasticache:RebootCacheCluster": ("reboot the cache {CacheClusterId}", "Its contents may be lost."),
    "elbv2:DeregisterTargets": ("take targets out of {TargetGroupArn}", ""),
    "elbv2:RegisterTargets": ("add targets to {TargetGroupArn}", ""),
    "elbv2:ModifyListener": ("change the listener {ListenerArn}", "All of the listener's traffic follows at once."),
    "elbv2:ModifyRule": ("change the listener's rule {RuleArn}", "The rule's traffic follows at once."),
    "logs:PutRetentionPolicy": ("keep {logGroupName} for {retentionInDays} days", "Older logs are deleted."),
    "lambda:UpdateFunctionConfiguration": ("change the configuration of the function {FunctionName}", ""),
    "kms:ScheduleKeyDeletion": ("delete the key {KeyId}", "Whatever it encrypts can never be read again."),
    "lambda:Invoke": ("run the function {FunctionName}", "Bulkhead cannot tell what the function does."),
    "lambda:UpdateAlias": ("update the alias {Name} of the function {FunctionName}", ""),
    "lambda:PutFunctionConcurrency": ("limit {FunctionName} to {ReservedConcurrentExecutions} runs at once", ""),
    "lambda:DeleteFunction": ("delete the function {FunctionName}", "Its code and versions are deleted."),
    "rds:RebootDBInstance": ("reboot the database {DBInstanceIdentifier}", _DOWN),
    "rds:StopDBInstance": ("stop the database {DBInstanceIdentifier}", _DOWN),
    "rds:FailoverDBCluster": ("fail the database cluster {DBClusterIdentifier} over", "Every connection is dropped."),
    "rds:ModifyDBInstance": ("modify the database {DBInstanceIdentifier}", "Some changes restart it."),
    "rds:DeleteDBInstance": ("delete the database {DBInstanceIdentifier}", _GONE),
    "route53:ChangeResourceRecordSets": ("change DNS records of the zone {Id}", "Resolvers keep them for their TTL."),
    "s3:PutObject": ("write s3://{Bucket}/{Key}", ""),
    "s3:DeleteObject": ("delete s3://{Bucket}/{Key}", "Unless the bucket keeps versions, its data is lost."),
    "s3:DeleteObjects": ("delete objects of s3://{Bucket}", "Unless the bucket keeps versions, their data is lost."),
    "sqs:PurgeQueue": ("delete every message of {QueueUrl}", "The messages are lost."),
    "sqs:ReceiveMessage": ("receive messages of {QueueUrl}", "They are hidden from its consumers for a while."),
    "ssm:PutParameter": ("set the parameter {Name}", ""),
    "ssm:SendCommand": ("run {DocumentName} on instances", "It runs as root there, and can do anything."),
}
# These hold in any operation, for a parameter with this name and value.
_DANGEROUS = {
    ("assignpublicip", "enabled"): "Its tasks get addresses on the internet.",
    ("publiclyaccessible", "true"): "It makes the database reachable from the internet.",
    ("enableexecutecommand", "true"): "It lets people open a shell in the containers.",
    ("backupretentionperiod", "0"): "It switches backups off, and deletes the automated ones.",
    ("skipfinalsnapshot", "true"): "No final snapshot is taken.",
    ("deletionprotection", "false"): "It removes the protection against deletion.",
    ("forcenewdeployment", "true"): "Every task of the service is replaced.",
    ("privileged", "true"): "A container gets full access to its host.",
    ("type", "fixed-response"): "Requests get a fixed reply, and reach no target.",
}
_COUNTS = ("desiredcount", "desiredcapacity", "reservedconcurrentexecutions", "desiredsize", "maxsize")
_ACCESS = re.compile(
    r"(Put|Set|Delete|Attach|Detach)(?!\w*(Retention|Scaling|Lifecycle))\w*(Policy|Acl|PublicAccessBlock)|(Add|Remove)Permission"
)


def describe(call: Call, pairs: Pairs) -> Description:
    by_name = defaultdict(list)
    for key, value in pairs:
        by_name[key.partition(".")[0]].append(_short(value))
    sentence, danger = _KNOWN.get(f"{call.service}:{call.name}", ("", ""))
    if not sentence or not all(by_name.get(each) for each in re.findall(r"\{(\w+)\}", sentence)):
        named = [values[0] for key, values in by_name.items() if re.search(r"(Name|Id|Identifier|Bucket|Arn)$", key)]
        sentence = f"call {call.service}:{call.name or 'an unknown operation'}" + (" on {first}" if named else "")
        by_name["first"] = named[:1]
        if not danger and call.name.startswith(("Delete", "Terminate", "Purge")):
            danger = "It deletes something, which may not come back."
    summary = sentence.format_map({key: some(values) for key, values in by_name.items()})
    if call.service == "ecs" and by_name.get("cluster"):
        summary += f" of the cluster {by_name['cluster'][0].removeprefix('cluster/')}"
    summary += "" if call.is_global else f" in {call.region}"
    if call.service == "ec2" and [value for key, value in pairs if key.lower() == "dryrun"] == ["true"]:
        return Description(f"check, with DryRun, whether it may {summary}", dangers=[danger] if danger else [])
    given = {(key.lower().rpartition(".")[2], value.lower()) for key, value in pairs}
    dangers = [text for setting, text in _DANGEROUS.items() if setting in given] + ([danger] if danger else [])
    if call.name == "UpdateFunctionConfiguration" and "Environment" in by_name:
        dangers.insert(0, "It replaces the whole environment, so any variable that it leaves out is lost.")
    if any(key.lower().rpartition(".")[2] in _COUNTS and value == "0" for key, value in pairs):
        dangers.insert(0, "It scales to zero, so nothing is left to serve.")
    if call.name.startswith("Authorize") and {"0.0.0.0/0", "::/0"} & {value for _, value in pairs}:
        dangers.insert(0, "It opens a port to the whole internet.")
    if call.service == "iam" or _ACCESS.fullmatch(call.name):
        dangers.insert(0, "It may change who can do what.")
    if call.service in ("cloudtrail", "config", "guardduty") and call.name.startswith(("Stop", "Delete", "Update")):
        dangers.insert(0, "It may switch off a record of what happens in the account.")
    return Description(summary, dangers=dangers)


def _short(value: str) -> str:
    """Of an ARN, only the resource is given."""
    return (value.split(":", 5)[-1] if value.startswith("arn:") else value)[:120]
