"""A short way for the two requests that a run makes by the thousand: GET and a page of a listing.

boto3's client spends several times the server's time on each, which is a sixth of a whole cleanup. This signs and sends
with its parts, and leaves every answer but a plain success to the client, with its retries and redirects.
"""

from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSPreparedRequest, AWSRequest
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session


class Direct:
    def __init__(self, client: Any, session: Any, bucket: str, verify: bool) -> None:
        self._credentials, self._region = session.get_credentials(), client.meta.region_name
        self._url = client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "-"}).partition("-?")[0]
        config = client.meta.config
        self._http = URLLib3Session(
            verify=verify and (session.get_config_variable("ca_bundle") or True),
            proxies=config.proxies,
            timeout=(config.connect_timeout, config.read_timeout),
            max_pool_connections=config.max_pool_connections,
        )
        self._works = True

    def get(self, key: str) -> bytes | None:
        """Only for a key that is known to be small."""
        return self._send(self._url + quote(key, safe="/~"))

    def page(self, prefix: str, limit: int, start: dict[str, str]) -> dict[str, Any] | None:
        """Shaped as the client's answer, with only the fields in use."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, "max-keys": limit}
        query |= {"start-after" if name == "StartAfter" else "continuation-token": start[name] for name in start}
        try:
            root = ElementTree.fromstring(self._send(f"{self._url}?{urlencode(query, quote_via=quote)}") or b"")
        except ElementTree.ParseError:
            return None
        cut = root.tag.find("}") + 1
        fields = {child.tag[cut:]: child.text for child in root if not len(child)}
        if root.tag[cut:] != "ListBucketResult" or fields.get("IsTruncated") not in ("true", "false"):
            return None
        contents: list[dict[str, Any]] = [
            {field.tag[cut:]: field.text or "" for field in entry}
            for entry in root.iterfind(f"{root.tag[:cut]}Contents")
        ]
        for entry in contents:
            entry["Size"] = int(entry["Size"])
            if fields.get("EncodingType") == "url":
                key = entry["Key"]
                entry["Key"] = key.replace("%2F", "/") if _is_plain(key) else unquote_plus(key)
        return fields | {"IsTruncated": fields["IsTruncated"] == "true", "Contents": contents}

    def _send(self, url: str) -> bytes | None:
        if not self._works:
            return None
        request = AWSRequest("GET", url)
        try:
            S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", self._region).add_auth(request)
            response = self._http.send(AWSPreparedRequest("GET", url, dict(request.headers), None, False))
        except BotoCoreError:
            self._works = False
            return None
        # Such as a bucket in another region, which only the client knows how to follow.
        if response.status_code in (301, 307, 400):
            self._works = False
        body: bytes = response.content
        return body if response.status_code == 200 else None


def _is_plain(key: str) -> bool:
    return "+" not in key and key.count("%") == key.count("%2F")
